/* Moving a QP to ERR from outside its engine, and telling its program of any change of state. */
#pragma once

#include "daemon/adapter/objects/qp.h"

/*
 * QP_FATAL if a cause is given, then ERR and the flush; engines_drain() must follow. Returns false
 * for a QP in RESET or ERR, which is left alone.
 */
bool qp_fail(struct qp *qp, const char *cause, const char *why);
/* Comes before the engine is moved to ERR in any other way. */
void qp_prepare_for_error(struct qp *qp, enum transport_cause cause);
/* Tells the program the engine's state, closing the gates if that forbids the shortcut. */
void qp_publish_state(struct qp *qp);
