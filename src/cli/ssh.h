/* The `ssh` that `weft run` puts on PATH. It is a link to the weft program. */
#pragma once

/* In the installation. The link is alone there. */
#define SSH_DIRECTORY "libexec/weft/bin"

/* Takes ssh's own arguments, and returns its exit status. */
int ssh_main(int argc, char **argv);
