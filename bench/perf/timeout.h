/* The limit that -T sets on one timing or check. */
#ifndef PERF_TIMEOUT_H
#define PERF_TIMEOUT_H

/* Fails unless it is started again or stopped in time. The failure gives the backend's name and
   setting, which must last until then. */
void timeout_start(const char *name, const char *setting);
void timeout_stop(void);

#endif
