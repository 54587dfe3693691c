include "readkv/Dialect/CallOps.td"
include "readkv/Dialect/LaneOps.td"
include "readkv/Dialect/RowOps.td"
include "readkv/Dialect/SplitOps.td"
