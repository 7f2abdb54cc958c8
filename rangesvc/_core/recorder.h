/* The `trace` backend's buffer. `text` is the bytes object that backends/trace.py prepared for an activity.
 *
 * Callers hold the GIL. These never fail or call Python, but release the GIL while a full buffer drains. */
#ifndef RANGESVC_RECORDER_H
#define RANGESVC_RECORDER_H

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct Recorder Recorder;
extern PyTypeObject RecorderType;

/* Adds `Recorder` to the module. Returns -1 with an exception set on failure. */
int recorder_add_to_module(PyObject *module);

/* `continued` marks the later part of a range that had to be split, so that it is counted once. */
void recorder_push(Recorder *recorder, PyObject *text, bool continued);

/* `discard` withdraws the range: it turned out not to be one. */
void recorder_pop(Recorder *recorder, bool discard);

/* Returns the range's id, never 0. `parent_text` is NULL at the top; `parent_id` is 0 for a pushed parent. */
uint64_t recorder_start(Recorder *recorder, PyObject *text, bool continued, PyObject *parent_text,
                        uint64_t parent_id);
void recorder_end(Recorder *recorder, PyObject *text, uint64_t id, bool discard);

void recorder_mark(Recorder *recorder, PyObject *text);

#endif
