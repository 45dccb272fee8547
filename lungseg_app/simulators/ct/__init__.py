"""The nodule paper's chest phantom, a scanner for it, and nodules placed in real lung."""
