/* How a record names its parent. A pushed range has no id, so it goes by when it began, with this bit set. */
#ifndef RANGESVC_PARENT_ID_H
#define RANGESVC_PARENT_ID_H

#define PARENT_BY_TIME (1ULL << 63)

#endif
