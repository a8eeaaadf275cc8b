"""Scale-in protection that expires, which Azure's own does not."""
