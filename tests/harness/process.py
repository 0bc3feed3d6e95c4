"""The plugin's processes and waits, under the harness's name."""

from pytest_weft.process import (PATIENCE, Process, free_port, is_stopped, process_state,
                                 wait_until)

__all__ = ["PATIENCE", "Process", "free_port", "is_stopped", "process_state", "wait_until"]
