/* The two ways to plug the cards into something. Each returns the program's exit status. */
#pragma once

#include "../network.h"

/* Serve the lab process of the embedded platform over `socket`. `ram` is the file of the lab's memory. */
int attach_to_lab(struct network *network, int socket, int ram);

/* Serve port n to a QEMU that connects to paths[n]. */
int attach_by_vfio_user(struct network *network, char *const *paths);
