"""The two models. Each first locates lesions, then outlines each on a crop scaled to it."""
