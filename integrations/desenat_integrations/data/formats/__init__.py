"""One reader a file format, each from a path to a `Table` of named columns.

LAS and LAZ go through laspy. The others are read here: trimesh triangulates as it reads, after which a
concave face or a missing one cannot be told, plyfile is under the GPL, and pypcd4 scrambles compressed
fields of several elements.
"""
