/* The class labels behind a model's outputs. The rules of backplane.h hold here too. C99. */
#ifndef BACKPLANE_LABELS_H
#define BACKPLANE_LABELS_H

#include <backplane/backplane.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  BP_LABELS_NONE = 0,
  /* The file's output holds strings. Ours is i64, and each element is a position in the labels. */
  BP_LABELS_ELEMENTS = 1,
  /* The file's output is ZipMap's sequence of maps. Ours is f32, with a row for each map and a
   * column for each label. */
  BP_LABELS_COLUMNS = 2
};

/* The pointers live as long as the model. */
typedef struct bp_labels {
  size_t size;
  int32_t kind; /* BP_LABELS_* */
  size_t count;
  const char* const* strings; /* NULL if the labels are integers. */
  const int64_t* ints;        /* NULL if they are strings. */
} bp_labels;

BP_API bp_status bp_model_output_labels(const bp_model* model, size_t index, bp_labels* labels);

#ifdef __cplusplus
}
#endif

#endif
