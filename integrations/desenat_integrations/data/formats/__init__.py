"""One reader a file format, each from a path to a `Table` of named columns.

LAS, LAZ and PCD go through laspy and pypcd4. OBJ, OFF, PLY and STL are read here, since trimesh triangulates
as it reads, after which a concave face or a missing one cannot be told, and plyfile is under the GPL.
"""
