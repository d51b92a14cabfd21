"""Files and single values as people save and type them."""
