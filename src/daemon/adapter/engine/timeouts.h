/* The QPs' part in --fast-timeouts. */
#pragma once

#include "daemon/model/module.h"

void engines_survey_timeouts(struct fabric *fabric, struct timeouts *timeouts);
