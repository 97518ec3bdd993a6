/* Switching the copper PHY of an X540 or X550 on. Linux and DPDK power it down when they leave. */
#include "ixgbe.h"

#define SWSM 0x10140 /* the semaphore between drivers */
#define SMBI BIT(0)
#define SWFW_SYNC 0x10160 /* who has claimed what, and the semaphore between driver and firmware */
#define REGSMP BIT(31)
#define DRIVER_HAS_PHY BIT(1) /* of port 0. Port 1 has the next bits */
#define FIRMWARE_HAS_PHY BIT(6)
#define MSCA 0x0425C /* a command on the MDIO bus, which leads to the PHY (IEEE 802.3, clause 45) */
#define BUSY BIT(30)
#define MSRWD 0x04260 /* its data: the low half is written, and the high half was read */
#define LOW_POWER BIT(11)

enum { MDIO_SELECT = 0 << 26, MDIO_WRITE = 1 << 26, MDIO_READ = 3 << 26 };
enum { ADDRESSES = 32, NO_ANSWER = 0xFFFF };
enum { ID = 1 << 16 | 2, CONTROL = 30 << 16 | 0 }; /* a part of the PHY, and one of its registers */

/* Whoever reads a semaphore as 0 has it. One that stays taken was left by a driver that died. */
static bool change_claims(const struct adapter *adapter, uint32_t take, uint32_t give_up, uint32_t unless) {
    poll_for(HERE, REG(adapter, SWSM), SMBI, false, 0.1);
    poll_for(HERE, REG(adapter, SWFW_SYNC), REGSMP, false, 0.1);
    uint32_t claims = get(adapter, SWFW_SYNC) & ~REGSMP;
    set(adapter, SWFW_SYNC, claims & unless ? claims : (claims & ~give_up) | take);
    clear_bits(adapter, SWSM, SMBI);
    return !(claims & unless);
}

/* An access takes two cycles on the bus: one selects the register, and one moves its value. */
static uint32_t mdio(const struct adapter *adapter, uint32_t operation, uint32_t phy, uint32_t phy_register) {
    const uint32_t cycles[] = {MDIO_SELECT, operation};
    for (unsigned i = 0; i < 2; i++) {
        set(adapter, MSCA, BUSY | cycles[i] | phy << 21 | phy_register);
        if (!poll_for(HERE, REG(adapter, MSCA), BUSY, false, 0.01))
            return NO_ANSWER;
    }
    return get(adapter, MSRWD) >> 16;
}

/* If no PHY answers, the port is left without a link, which is a state and no error. */
void phy_power_up(const struct adapter *adapter) {
    uint32_t port = STATUS_LAN_ID(get(adapter, STATUS));
    uint32_t ours = DRIVER_HAS_PHY << port, theirs = FIRMWARE_HAS_PHY << port;
    for (struct deadline deadline = deadline_in(DEVICE_TIMEOUT); !change_claims(adapter, ours, 0, theirs);)
        if (!keep_waiting(&deadline))
            theirs = 0; /* the firmware hangs. Intel's drivers then go on too */
    for (uint32_t phy = 0; phy < ADDRESSES; phy++) {
        uint32_t id = mdio(adapter, MDIO_READ, phy, ID);
        if (id == 0 || id == NO_ANSWER)
            continue;
        uint32_t control = mdio(adapter, MDIO_READ, phy, CONTROL);
        if (control != NO_ANSWER && control & LOW_POWER) {
            set(adapter, MSRWD, control & ~LOW_POWER);
            mdio(adapter, MDIO_WRITE, phy, CONTROL);
        }
        break;
    }
    change_claims(adapter, 0, ours, 0);
}
