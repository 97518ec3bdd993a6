/* model82599: a software Intel 82599. docs/model82599.md says what it models. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "attach/attach.h"

static int usage(void) {
    fputs("usage: model82599 MBIT/S vfio-user SOCKET SOCKET [SOCKET SOCKET]...\n"
          "       model82599 MBIT/S lab PORTS SOCKET_FD RAM_FD\n"
          "The speed is 100, 1000 or 10000. There are 2 to 8 ports, and each pair shares a cable.\n",
          stderr);
    return 2;
}

static int number(const char *text) {
    char *end;
    long value = strtol(text, &end, 10);
    return *text && !*end && value >= 0 && value <= 10000 ? (int)value : -1;
}

int main(int count, char **words) {
    if (count < 3)
        return usage();
    bool for_lab = count == 6 && strcmp(words[2], "lab") == 0;
    int megabits = number(words[1]), ports = for_lab ? number(words[3]) : count - 3;
    if ((!for_lab && strcmp(words[2], "vfio-user") != 0) || ports < 2 || ports > MOST_PORTS || ports % 2 ||
        (megabits != 100 && megabits != 1000 && megabits != 10000) || (for_lab && number(words[4]) < 0))
        return usage();

    signal(SIGPIPE, SIG_IGN); /* a driver may be gone by the time of its interrupt */
    static struct network *network;
    network = network_new((unsigned)ports, (unsigned)megabits);
    if (!network) {
        fputs("model82599: out of memory\n", stderr);
        return 1;
    }
    return for_lab ? attach_to_lab(network, number(words[4]), number(words[5]))
                   : attach_by_vfio_user(network, words + 3);
}
