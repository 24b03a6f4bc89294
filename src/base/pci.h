/* Where devices lie in the PCI tree, from sysfs. That shows them all, even in a container. */
#ifndef BASE_PCI_H
#define BASE_PCI_H

#include "base/nccl_variables.h"

/* `folder` is /sys/bus/pci/devices, and the ids are names in it, such as 0000:3b:00.0. What is not
   known counts as DISTANCE_SYS. */
enum distance pci_distance(const char *folder, const char *id, const char *other_id);

#endif
