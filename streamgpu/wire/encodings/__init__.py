"""Values to bytes and back, in each encoding that formats and files are made of."""
