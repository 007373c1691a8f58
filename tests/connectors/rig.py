"""Connectors as a config has them."""


def connector(function, settings=(), /, **parameters):
    return {
        "python": f"streamgpu.connectors:{function}",
        "parameters": parameters,
        **dict(settings),
    }


def ledger(engine):
    """That of its one output."""
    [output] = engine.stats()["outputs"].values()
    return output
