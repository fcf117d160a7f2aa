/* What a tool needs to fill a cache ahead of time, beyond backplane.h, whose rules hold here too.
 * C99. To use a cache, or to fix dimensions, the options "cache" and "dim.NAME" are enough. */
#ifndef BACKPLANE_COMPILE_H
#define BACKPLANE_COMPILE_H

#include <backplane/backplane.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The sizes that the option "dim.NAME" offers, which live as long as the program. There are none
 * for a dimension that is free. */
BP_API bp_status bp_program_dim_sizes(const bp_program* program, const char* name,
                                      const int64_t** sizes, size_t* count);

enum { BP_ENTRY_FOUND = 0, BP_ENTRY_STORED = 1, BP_ENTRY_FAILED = 2 };

/* What became of one blob that a plugin got from the cache, or put there. */
typedef struct bp_cache_entry {
  size_t size;
  const char* file;   /* In the cache's folder. It may be "" for a failure. */
  uint64_t bytes;     /* Of the blob. */
  int32_t outcome;    /* BP_ENTRY_* */
  const char* reason; /* Why it could not be stored; otherwise "". */
} bp_cache_entry;

/* Calls `visit` for each entry that the program has used so far, in the order of their files. Past
 * 65,536 of them, only one failure is added. An entry lives until `visit` returns. */
BP_API bp_status bp_program_cache_entries(const bp_program* program,
                                          void (*visit)(void* user, const bp_cache_entry* entry),
                                          void* user);

#ifdef __cplusplus
}
#endif

#endif
