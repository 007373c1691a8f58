"""Files of records, as people save them. They are read a piece at a time."""
