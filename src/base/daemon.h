/* Daemon threads: those of the library that wait for work, and must not keep the process alive.

   A process whose main thread calls pthread_exit ends with its last thread, as by exit(0). The C
   library cannot leave daemons out of that count, so from then on a thread here keeps it. */
#ifndef BASE_DAEMON_H
#define BASE_DAEMON_H

/* A daemon calls these first and last. */
void daemon_begin(const char *name);
void daemon_end(void);

#endif
