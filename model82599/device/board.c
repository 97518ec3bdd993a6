/* The parts around the chip, as far as Linux and DPDK look at them before they start: an EEPROM, an SFP+
 * module on two wires, and an MDIO bus. That is empty, unless the card poses as one with a copper PHY.
 */
#include "state.h"

/* Words of the EEPROM (chapter 6), and where this one puts the sections that they point to */
enum { FIRMWARE_POINTER = 0x0F, MODULE_LIST_POINTER = 0x2B, CAPABILITIES = 0x2C, CHECKSUM = 0x3F };
enum { FIRMWARE = 0x40, PATCH = 0x50, MODULE_LIST = 0x60, MODULE_SETUP = 0x70 };

void board_fill_eeprom(struct card *card) {
    uint16_t *words = card->eeprom;
    memset(words, 0xFF, sizeof card->eeprom); /* all ones is a pointer to nothing */
    words[0] = 0x0040;                        /* the signature of a valid image */
    words[CAPABILITIES] =
        BIT(0) | BIT(1) | BIT(7); /* any maker's module; no FCoE; no crosstalk to work round */
    words[FIRMWARE_POINTER] = FIRMWARE;
    words[FIRMWARE + 4] = PATCH;
    words[PATCH + 7] = 6; /* drivers take a lower version for a pre-production card */
    words[MODULE_LIST_POINTER] = MODULE_LIST;
    words[MODULE_LIST + 1] = 5;            /* for a short-range module on port 0, */
    words[MODULE_LIST + 2] = MODULE_SETUP; /* a list of settings, which is empty */
    uint16_t sum = 0;
    for (unsigned i = 0; i < CHECKSUM; i++)
        sum += words[i];
    words[CHECKSUM] = (uint16_t)(0xBABA - sum);
}

/* The EEPROM's own wires (SPI), in EEC. DPDK reads its first word through these, and the rest through EERD.
 */
enum { SPI_CLOCK = 1, SPI_DESELECT = 2, SPI_TO_EEPROM = 4, SPI_FROM_EEPROM = 8, SPI_REQUEST = 0x40 };
enum { SPI_READ = 3, SPI_COMMAND_BITS = 24 };

static void drive_eeprom(struct card *card, uint32_t wires) {
    if (wires & SPI_DESELECT)
        card->spi.clocks = card->spi.command = 0;
    else if (wires & ~REG(EEC) & SPI_CLOCK && card->spi.clocks++ < SPI_COMMAND_BITS)
        card->spi.command = card->spi.command << 1 | (wires & SPI_TO_EEPROM ? 1 : 0);
    REG(EEC) = (REG(EEC) & EEC_AUTO_READ_DONE) | (wires & (SPI_CLOCK | SPI_DESELECT | SPI_REQUEST));
}

/* To any other command it answers with zeros, which as a status means "ready". */
static bool eeprom_output(const struct card *card) {
    if (card->spi.clocks <= SPI_COMMAND_BITS || card->spi.command >> 16 != SPI_READ)
        return false;
    unsigned bit = card->spi.clocks - SPI_COMMAND_BITS - 1;
    return ((const uint8_t *)card->eeprom)[(card->spi.command + bit / 8) % sizeof card->eeprom] << bit % 8 &
           0x80;
}

/* The module's identity (SFF-8472): an SFP with an LC connector, for 10GBASE-SR. */
static const uint8_t module[256] = {3, 4, 7, 0x10, [20] = 'n', 'i', 'c', 'l', 'a', 'b'};
enum { MODULE_ADDRESS = 0xA0 };

/* The module's side of I2C. It reads a bit while the clock rises, and changes its own while the clock falls.
 */
static void module_clock_falls(struct card *card) {
    __typeof__(card->i2c) *bus = &card->i2c;
    bus->pulling_low = false;
    if (bus->bits == 8 && bus->state != I2C_SENDING) {
        if (bus->state == I2C_ADDRESS && (bus->byte & ~1) != MODULE_ADDRESS)
            bus->state = I2C_IDLE;
        bus->pulling_low = bus->state != I2C_IDLE; /* the acknowledgement */
        return;
    }
    if (bus->bits == 9) {
        bus->bits = 0;
        if (bus->state == I2C_ADDRESS)
            bus->state = bus->byte & 1 ? I2C_SENDING : I2C_OFFSET;
        else if (bus->state == I2C_OFFSET)
            bus->offset = bus->byte;
        else
            bus->state = I2C_IDLE; /* drivers fetch one byte at a time */
    }
    if (bus->state == I2C_SENDING && bus->bits < 8)
        bus->pulling_low = !(module[bus->offset] << bus->bits & 0x80);
}

static void drive_wires(struct card *card, bool clock, bool data) {
    __typeof__(card->i2c) *bus = &card->i2c;
    if (clock && bus->clock && data != bus->data) { /* a start or a stop */
        bus->state = data ? I2C_IDLE : I2C_ADDRESS;
        bus->bits = 0;
        bus->pulling_low = false;
    } else if (clock && !bus->clock && bus->state != I2C_IDLE) {
        if (bus->bits++ < 8)
            bus->byte = (uint8_t)(bus->byte << 1 | data);
    } else if (!clock && bus->clock && bus->state != I2C_IDLE) {
        module_clock_falls(card);
    }
    bus->clock = clock;
    bus->data = data;
}

/* A cycle of MDIO (IEEE 802.3, clause 45) is done at once. The PHY has an id and a power switch, and answers
 * only a driver that has claimed it in SWFW_SYNC. */
enum { MDIO_ADDRESS = 0, MDIO_WRITE = 1, MDIO_READ = 3, PHY_ADDRESS = 1, PHY_CLAIMED = 2 };
enum { PHY_ID = 1 << 16 | 2, PHY_CONTROL = 30 << 16, PHY_LOW_POWER = 0x800 };

static void drive_mdio(struct card *card, uint32_t command) {
    bool answers = card->posing_as && BITS(command, 25, 21) == PHY_ADDRESS && REG(SWFW_SYNC) & PHY_CLAIMED;
    uint32_t operation = BITS(command, 27, 26), heard = 0xFFFF; /* as from an empty bus */
    if (answers && operation == MDIO_ADDRESS)
        card->phy.selected = BITS(command, 20, 0);
    else if (answers && operation == MDIO_WRITE && card->phy.selected == PHY_CONTROL)
        card->phy.powered_down = REG(MSRWD) & PHY_LOW_POWER;
    else if (answers && operation == MDIO_READ && card->phy.selected == PHY_CONTROL)
        heard = card->phy.powered_down ? PHY_LOW_POWER : 0;
    else if (answers && operation == MDIO_READ)
        heard = card->phy.selected == PHY_ID ? 0x0154 : 0;
    REG(MSRWD) = heard << 16 | BITS(REG(MSRWD), 15, 0);
    REG(MSCA) = command & ~BIT(30);
}

bool board_read(struct card *card, uint32_t offset, bool peek, uint32_t *value) {
    switch (offset) {
    case EEC:
        *value = REG(EEC) | BIT(8) | BIT(10) | 2 << 11; /* present, with 16-bit addresses and 2^(6+2) words */
        *value |= (REG(EEC) & SPI_REQUEST) << 1 | (eeprom_output(card) ? SPI_FROM_EEPROM : 0); /* granted */
        return true;
    case SWSM: /* a semaphore: whoever reads bit 0 as 0 has it */
        *value = REG(SWSM);
        REG(SWSM) |= !peek;
        return true;
    case SWFW_SYNC: /* on an X540 or X550, so is bit 31 of this */
        *value = REG(SWFW_SYNC);
        REG(SWFW_SYNC) |= card->posing_as && !peek ? BIT(31) : 0;
        return true;
    case FWSM: /* the firmware has started, and manages nothing */
        *value = BIT(15);
        return true;
    case I2CCTL: /* for clock and data: the level on the wire, then the level that the chip drives */
        *value = (card->i2c.clock ? BIT(0) | BIT(1) : 0) | (card->i2c.data ? BIT(3) : 0) |
                 (card->i2c.data && !card->i2c.pulling_low ? BIT(2) : 0);
        return true;
    default:
        return false;
    }
}

bool board_write(struct card *card, uint32_t offset, uint32_t value) {
    switch (offset) {
    case EEC:
        drive_eeprom(card, value);
        return true;
    case EERD:
        REG(EERD) =
            (uint32_t)card->eeprom[BITS(value, 15, 2) % EEPROM_WORDS] << 16 | (value & 0xFFFC) | BIT(1);
        return true;
    case MSCA:
        drive_mdio(card, value);
        return true;
    case I2CCTL:
        drive_wires(card, value & BIT(1), value & BIT(3));
        return true;
    default:
        return false;
    }
}
