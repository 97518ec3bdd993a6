/* What ixgbe_rings.c defines. README.md describes each function as a method of a Python class. */
#include "labkit.h"

enum { MAX_RING_SIZE = 64, MAX_PIECES = 8 };

/* The advanced descriptors (82599 datasheet, 7.2.3.2.4 and 7.1.6). registers.md has their fields. */
struct tx_descriptor {
    uint64_t addr;
    uint64_t command;
};

struct rx_descriptor {
    uint64_t addr;
    uint64_t status;
};

#define TX_DTYP(type) ((uint64_t)(type) << 20) /* 3 for a buffer */
#define TX_EOP (UINT64_C(1) << 24)
#define TX_IFCS (UINT64_C(1) << 25)
#define TX_RS (UINT64_C(1) << 27)
#define TX_DEXT (UINT64_C(1) << 29)
#define TX_DD (UINT64_C(1) << 32)
#define TX_PAYLEN_SHIFT 46

#define RX_DD (UINT64_C(1) << 0)
#define RX_EOP (UINT64_C(1) << 1)
#define RX_RXE (UINT64_C(1) << 29)
#define RX_PKT_LEN(status) ((uint16_t)((status) >> 32))

/* A ring's tail register, which the kit supplies. */
struct tail;
void tail_write(struct tail *tail, uint32_t slot);

struct transmitter;
struct transmitter *transmitter_new(struct memory ring, struct tail *tdt, struct niclab_pool *pool);
size_t tx_batch(struct transmitter *tx, struct niclab_packet *const *packets, size_t count);
size_t reclaim_sent(struct transmitter *tx);
bool tx_chain(struct transmitter *tx, struct niclab_packet *const *pieces, size_t count);
void use_head_write_back(struct transmitter *tx, struct memory head);

struct receiver;
struct receiver *receiver_new(struct memory ring, struct tail *rdt, struct niclab_pool *pool);
void refill(struct receiver *rx);
size_t rx_batch(struct receiver *rx, struct niclab_packet **packets, size_t limit);
size_t rx_chain(struct receiver *rx, struct niclab_packet **pieces); /* which has room for MAX_PIECES */
