/* The version of the headers, and of the library that is loaded. */
#ifndef TUTTI_VERSION_H
#define TUTTI_VERSION_H

#include <tutti/export.h>

#define TUTTI_VERSION_MAJOR 0
#define TUTTI_VERSION_MINOR 3
#define TUTTI_VERSION_PATCH 0

/* "MAJOR.MINOR.PATCH" of the loaded library. */
TUTTI_API const char *tutti_version(void);

#endif
