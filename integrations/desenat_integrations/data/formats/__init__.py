"""One reader a file format, each from a path to a `Table` of named columns.

LAS, LAZ and PCD are read by their fields' libraries. OBJ, OFF, PLY and STL are read here, since a mesh
library triangulates as it reads, after which a concave face or a missing one cannot be told.
"""
