// The attributes that a runtime needs to launch a kernel.
#ifndef READKV_DIALECT_LAUNCHATTRS_TD
#define READKV_DIALECT_LAUNCHATTRS_TD

include "readkv/Dialect/Base.td"

def DimensionAttr : ReadKV_Attr<"Dimension", "dimension"> {
  let summary = "The size of an argument along `axis`, divided by `divisor` and rounded up";
  let parameters = (ins "unsigned":$argument, "unsigned":$axis, "int64_t":$divisor);
}

def CountAttr : ReadKV_Attr<"Count", "count"> {
  let summary = "`offset + factor * product(dimensions)`, which the runtime evaluates for each call";
  let parameters = (ins "int64_t":$factor, "int64_t":$offset,
                        OptionalArrayRefParameter<"DimensionAttr">:$dimensions);
  let assemblyFormat = "`<` $offset `+` $factor (`*` $dimensions^)? `>`";
}

def LaunchAttr : ReadKV_Attr<"Launch", "launch"> {
  let summary = "A kernel's arguments, grid and workspace";
  let description = [{
    It is the value of a module's `readkv.launch` attribute.

    - `work_items`, `tokens`: the number of work items, and a bound on the tokens of each.
    - `budget_group_size`: this many consecutive work items synchronize at `readkv.budget_group_barrier`.
    - `work_item_bytes`, `split_bytes`: the workspace of a work item, and of each of its splits.
    - `cache`: the type of the kernel's cache, if it has one.
  }];
  let parameters = (ins "StringAttr":$name, "FunctionType":$signature, "ArrayAttr":$argument_names,
                        CountAttr:$work_items, CountAttr:$tokens, "int64_t":$budget_group_size,
                        "int64_t":$work_item_bytes, "int64_t":$split_bytes, ScheduleAttr:$schedule,
                        OptionalParameter<"Type">:$cache);
}

def PhaseAttr : ReadKV_Attr<"Phase", "phase"> {
  let summary = "Marks the function of a `readkv.phase`, as `readkv.phase`";
  let parameters = (ins "bool":$per_split, "bool":$after_sync, "int64_t":$scratch_bytes);
}

def EntryAttr : ReadKV_Attr<"Entry", "entry"> {
  let summary = "Marks a function that the runtime calls or launches, as `readkv.entry`";
  let description = [{
    Entries run in the module's order. `stages` is the number of passes that one makes over the splits.
  }];
  let parameters = (ins "bool":$per_split, "int64_t":$scratch_bytes, "int64_t":$stages);
}

#endif // READKV_DIALECT_LAUNCHATTRS_TD
