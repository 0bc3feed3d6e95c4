/*
 * A job is the processes under a `weft run` that wants them killed when it ends, however it ends.
 * A run inside a job is one of those processes, so a job that it has begun ends with the outer one.
 */
#pragma once

#include "daemon/model/module.h"

/*
 * "job" answers with the number for the marks, and stays open; its closing ends the job.
 * "settle" is answered once every order to the wardens has been carried out.
 */
extern const struct request_type job_requests[];
