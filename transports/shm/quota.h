/* The CPU quota of a container, a systemd unit or a Slurm job. */
#ifndef SHM_QUOTA_H
#define SHM_QUOTA_H

/* In cores, or infinity. `membership` is /proc/self/cgroup, and `mount` is /sys/fs/cgroup. */
double quota_cores(const char *membership, const char *mount);

#endif
