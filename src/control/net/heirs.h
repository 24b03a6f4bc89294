/* Descriptors that a forked child must not keep open. A worker that outlived a killed rank would
   otherwise hold its links, and hide the death from the other nodes. */
#ifndef CONTROL_NET_HEIRS_H
#define CONTROL_NET_HEIRS_H

#include <tutti/status.h>

/* Each child closes it. */
tutti_status heirs_withhold(int descriptor);

/* Before it is closed. One that was never withheld is fine. */
void heirs_forget(int descriptor);

#endif
