/* Says so if the command of `tutti exec` ends without having used Tutti. */
#ifndef CLI_UNUSED_H
#define CLI_UNUSED_H

/* Goes before the exec. A process of its own does the waiting, so that the command keeps this one's
   id, signals and exit status. That process ends at the first use. If it cannot be started, the
   command runs all the same. */
void unused_watch(const char *command);

/* After an exec that has failed. */
void unused_cancel(void);

#endif
