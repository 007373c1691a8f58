"""From steps and a schema to a plan: the step interface, expressions, fusion and buffers."""
