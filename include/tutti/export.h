/* The linkage of public functions. */
#ifndef TUTTI_EXPORT_H
#define TUTTI_EXPORT_H

#ifdef __cplusplus
#define TUTTI_API extern "C" __attribute__((visibility("default")))
#else
#define TUTTI_API __attribute__((visibility("default")))
#endif

#endif
