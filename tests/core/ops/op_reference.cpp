// Prints docs/ops.md from the op table. Given that file, fails if it differs instead.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>

#include "graph/op_table.hpp"
#include "output/text.hpp"

namespace {

using namespace bp;
using Words = std::vector<std::string>;

constexpr const char* kIntroduction = R"(# Op reference

These are the ops that the core knows, as plugins see them. Each is ONNX's op of that name in opset
29, whatever the opset of the file, and [ONNX's pages](https://onnx.ai/onnx/operators/) define what it
computes. Six are not ONNX's:

- `EmbeddingBag` reduces the rows `weights[indices[offsets[b]:offsets[b + 1]]]` to row `b` of its
  output. An empty bag gives zeros.
- `MatMulNBits` is ONNX Runtime's `com.microsoft` op: a product with block-quantised weights. With
  `accuracy_level` 4, a kernel may round `A` to 8 bits, in blocks like the weights'.
- `GatherBlockQuantized` is ONNX Runtime's too. Beside `scales` of rank 2, `data` may have the rank 3
  of MatMulNBits's `B`: its last two axes are then one.
- `GroupQueryAttention` is ONNX Runtime's too. The caches may be longer than `seqlens_k` says, and
  what lies past that must not affect the result. `total_sequence_length` only sizes the outputs.
- `RaggedAttention` is `Attention` over a batch of 1 that holds sequences end to end. The tokens from
  `offsets[b]` up to `offsets[b + 1]` attend to each other. Tokens `i` and `j` of them read each mask at
  `[b, head, positions[i], positions[j]]`, and positions rise within a sequence. `padding=skip` makes it.
- `RowQuantizedMatMul` rounds each row of `A` to u8 as `DynamicQuantizeLinear` would, multiplies the
  codes by `B` exactly, and scales each column by `b_scale`. The row's scale is `max / 255 - min / 255`,
  and at least the smallest normal f32. A row that is not finite gives NaN. `precision=int8` makes it.

`Attention` has three additions, which keep a [raised](rewrites.md) node true to its file when scores
are not finite. A kernel that ignores them is still right for ordinary values.

| Addition | Means |
|---|---|
| `product_mask` | Where it is 0, the product of Q and K counts as 0, before `attn_mask` is added. |
| `nan_if_hidden` | A query whose keys are all hidden gives NaN, not zeros. |
| `zero_if_nan` | A query whose weights would be NaN has weights of 0. |

`LSTM` has one addition. With `accuracy_level` 4, a kernel may round the input and the hidden state to
8 bits, as `DynamicQuantizeLinear` does, before it multiplies them.

The importer turns `Constant`, `Scan`, `Scatter`, `SequenceMap` and `Upsample` into the ops below.
Strings, complex numbers, image decoding and ONNX's other domains are not supported.
`backplane ops DEVICE` lists what one device implements.

This page is generated from the op table in `core/graph/ops/`:

```sh
./dev build op_reference && build/release/bin/op_reference > docs/ops.md
```

## How to read the table

An operand is `name:dtypes`, or `name:T` for a type variable. A plugin declares its dtypes for `T`,
`U`, `V` and `W`, in that order. The core checks dtypes, ranks, dimensions and attributes before a
kernel runs, and the kernel checks what depends on data, such as indices.

| Mark | Means |
|---|---|
| `x?` | An optional operand, or an attribute that may be absent. |
| `x...` | One or more operands. |
| `x!` | A shape input. It is in host memory on every device, and is known from `specialize` on. |
| `axis:int=1` | An attribute with its default, which the core fills in. A `flag` is 0 or 1. |
| `mode:a/b=a` | A string attribute with its choices. |
| view | Gives its input another shape. It needs no kernel. |
| core | The core runs it. No plugin is asked to. |
| elementwise | Broadcasts its inputs, and takes each position alone. |
| movement | Only copies elements. |
| heavy | Made of matrix products or convolutions. |
| data-shaped | The kernel decides the shapes of the outputs. |
| random | Never folded or merged. |
| spatial | Has a channels-last form, for a plugin that asks for it. |

)";

struct Group {
  const char* name;
  bp_dtypes dtypes;
};

constexpr Group kGroups[] = {
    {"float", kFloats},
    {"int", kIntegers},
    {"float8",
     bit(DType::f8e4m3fn) | bit(DType::f8e4m3fnuz) | bit(DType::f8e5m2) | bit(DType::f8e5m2fnuz)},
    {"sub-byte", bit(DType::f6e2m3) | bit(DType::f6e3m2) | bit(DType::f4e2m1) | bit(DType::i4) |
                     bit(DType::u4) | bit(DType::i2) | bit(DType::u2)},
};

std::string separated(const Words& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) text += concat(text.empty() ? "" : separator, word);
  return text;
}

std::string dtypes(bp_dtypes set) {
  if (members(set) == members(kAnyDType)) return "any";
  Words words;
  for (const Group& group : kGroups) {
    if ((set & group.dtypes) != group.dtypes) continue;
    words.emplace_back(group.name);
    set &= ~group.dtypes;
  }
  for (const DType dtype : members(set)) words.emplace_back(name(dtype));
  return separated(words, "/");
}

std::string variable(size_t index) { return {"TUVW"[index]}; }

std::string cell(const Words& words) {
  return words.empty() ? " |" : concat(" `", separated(words, " "), "` |");
}

std::string operands(const std::vector<Operand>& list) {
  Words words;
  for (const Operand& operand : list) {
    words.push_back(
        concat(operand.name, operand.shape_input ? "!" : "", operand.optional ? "?" : "",
               operand.variadic ? "..." : "", ":",
               operand.variable >= 0 ? variable(operand.variable) : dtypes(operand.dtypes)));
  }
  return cell(words);
}

std::string default_of(const Attribute& value) {
  if (const auto* strings = std::get_if<Words>(&value)) return separated(*strings, ",");
  Words words;
  if (const auto* ints = std::get_if<std::vector<int64_t>>(&value)) {
    for (const int64_t number : *ints) words.push_back(concat(number));
    return separated(words, ",");
  }
  // The fewest digits that read back as the same float.
  const float number = std::get<std::vector<float>>(value).at(0);
  char text[32] = {};
  for (int digits = 1; digits == 1 || std::strtof(text, nullptr) != number; ++digits) {
    std::snprintf(text, sizeof text, "%.*g", digits, number);
  }
  return text;
}

std::string attributes(const OpDef& op) {
  constexpr const char* kKinds[] = {"flag",   "int",    "ints",    "float",
                                    "floats", "string", "strings", "tensor"};
  Words words;
  for (const AttributeDef& def : op.attributes) {
    words.push_back(concat(
        def.name, def.required || def.fallback ? "" : "?", ":",
        def.choices.empty() ? kKinds[static_cast<size_t>(def.kind)] : separated(def.choices, "/"),
        def.fallback ? "=" + default_of(*def.fallback) : ""));
  }
  std::ranges::sort(words);
  return cell(words);
}

std::string notes(const OpDef& op) {
  constexpr std::pair<uint32_t, const char*> kFlags[] = {
      {kView, "view"},         {kControl, "core"},   {kElementwise, "elementwise"},
      {kMovement, "movement"}, {kHeavy, "heavy"},    {kDataShaped, "data-shaped"},
      {kRandom, "random"},     {kSpatial, "spatial"}};
  Words words;
  for (const auto& [flag, word] : kFlags) {
    if (op.is(flag)) words.emplace_back(word);
  }
  if (std::ranges::any_of(op.inputs, &Operand::metadata_only)) words.emplace_back("core");
  return words.empty() ? " |" : concat(" ", join(words), " |");
}

std::string page() {
  std::string text = kIntroduction;
  text += "| Group | Dtypes |\n|---|---|\n";
  for (const Group& group : kGroups)
    text += concat("| `", group.name, "` | ", names(group.dtypes), " |\n");
  text += concat("| `any` | ", names(kAnyDType), " |\n");
  text +=
      "\n## Ops\n\n| Op | Inputs | Outputs | Types | Attributes | Notes "
      "|\n|---|---|---|---|---|---|\n";
  for (const OpDef& op : op_table()) {
    Words types;
    for (const bp_dtypes set : op.variables)
      types.push_back(variable(types.size()) + "=" + dtypes(set));
    text += concat("| ", op.name, " |", operands(op.inputs), operands(op.outputs), cell(types),
                   attributes(op), notes(op), "\n");
  }
  return text;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return std::fputs(page().c_str(), stdout) < 0 ? 1 : 0;
  std::ifstream file(argv[1]);
  if (std::string(std::istreambuf_iterator<char>(file), {}) == page()) return 0;
  std::fprintf(stderr, "%s is stale. Run: %s > %s\n", argv[1], argv[0], argv[1]);
  return 1;
}
