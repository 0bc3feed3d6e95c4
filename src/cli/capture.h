/* What the command line says about --capture. */
#pragma once

/* If this command was given --capture and the file could not be written to its end, says so. */
void capture_warn_if_cut_short(void);
