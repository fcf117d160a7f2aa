/* Where the time of runs goes, by kernel. The rules of backplane.h hold here too. C99. */
#ifndef BACKPLANE_PROFILE_H
#define BACKPLANE_PROFILE_H

#include <backplane/backplane.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct bp_profile bp_profile; /* The sums over some traced runs. One thread at a time. */

/* The profile of the context's latest run with BP_RUN_TRACE. */
BP_API bp_status bp_context_profile(const bp_context* context, bp_profile** profile);
BP_API void bp_profile_release(bp_profile* profile);
/* Adds the runs of another profile. */
BP_API bp_status bp_profile_add(bp_profile* profile, const bp_profile* more);
/* The multiply-adds in the products and convolutions of a mean run, by the direct method. */
BP_API double bp_profile_multiply_adds(const bp_profile* profile);
/* A mean run: its kernels by time, and then a sum by op. BP_FORMAT_SUMMARY has the slowest kernels,
 * and BP_FORMAT_NODES has all. Tracing slows a run, above all on a device with a queue: if
 * `untraced_ms` is not 0, it is the time of such a run without it, and that cost is taken off. */
BP_API bp_status bp_profile_report(const bp_profile* profile, bp_format format, double untraced_ms,
                                   char** text);

#ifdef __cplusplus
}
#endif

#endif
