/* Writes and reads the three kinds of event that a log has. */
#include "train/log/events.h"

#include <string.h>
#include <time.h>

#define FILE_VERSION "brain.Event:2"

/* Each is a field's number, above three bits that give its encoding. */
enum {
    WALL_TIME = 1 << 3 | 1,
    STEP = 2 << 3,
    VERSION = 3 << 3 | 2,
    SUMMARY = 5 << 3 | 2,
    SESSION_LOG = 7 << 3 | 2,
    SESSION_STATUS = 1 << 3,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_NUMBER = 2 << 3 | 5
};

enum { STATUS_START = 1, MESSAGE_ROOM = 160, MORE = 0x80 };

/* Beside a point's name: its three headings of two bytes each, and its number. */
enum { POINT_HEADINGS = 6, POINT_NUMBER = 1 + sizeof(float) };
_Static_assert(NEAP_MAX_CURVE_NAME + POINT_HEADINGS + POINT_NUMBER < MORE,
               "every length within a message takes one byte");

struct message {
    uint8_t bytes[MESSAGE_ROOM];
    uint64_t length;
};

/* CRC-32C, which zlib lacks, and masked as records want it. */
static uint32_t checksum(const void *bytes, size_t count) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xA282EAD8U;
}

static void put(struct message *message, const void *bytes, size_t count) {
    memcpy(message->bytes + message->length, bytes, count);
    message->length += count;
}

static void put_varint(struct message *message, uint64_t value) {
    for (; value >= MORE; value >>= 7)
        message->bytes[message->length++] = (uint8_t)(value | MORE);
    message->bytes[message->length++] = (uint8_t)value;
}

/* A number, or the length of what follows. */
static void put_field(struct message *message, uint64_t field, uint64_t value) {
    put_varint(message, field);
    put_varint(message, value);
}

static void put_text(struct message *message, uint64_t field, const char *text) {
    put_field(message, field, strlen(text));
    put(message, text, strlen(text));
}

static void put_point(struct message *message, const struct event *event) {
    size_t value_bytes = 2 + strlen(event->name) + POINT_NUMBER;
    put_field(message, SUMMARY, 2 + value_bytes);
    put_field(message, SUMMARY_VALUE, value_bytes);
    put_text(message, VALUE_TAG, event->name);
    put_varint(message, VALUE_NUMBER);
    put(message, &event->value, sizeof event->value);
}

static bool write_checked(FILE *file, const void *bytes, size_t count) {
    uint32_t sum = checksum(bytes, count);
    return fwrite(bytes, count, 1, file) == 1 && fwrite(&sum, sizeof sum, 1, file) == 1;
}

bool event_write(FILE *file, const struct event *event) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
    struct message message = {0};
    put_varint(&message, WALL_TIME);
    put(&message, &seconds, sizeof seconds);
    put_field(&message, STEP, (uint64_t)event->step);
    switch (event->kind) {
    case EVENT_VERSION: put_text(&message, VERSION, FILE_VERSION); break;
    case EVENT_START:
        put_field(&message, SESSION_LOG, 2);
        put_field(&message, SESSION_STATUS, STATUS_START);
        break;
    case EVENT_POINT: put_point(&message, event); break;
    }
    return write_checked(file, &message.length, sizeof message.length) &&
           write_checked(file, message.bytes, message.length) && fflush(file) == 0;
}

static bool read_checked(FILE *file, void *bytes, size_t count) {
    uint32_t sum = 0;
    return fread(bytes, count, 1, file) == 1 && fread(&sum, sizeof sum, 1, file) == 1 &&
           sum == checksum(bytes, count);
}

bool event_read(FILE *file, struct event *event) {
    struct message message = {0};
    if (!read_checked(file, &message.length, sizeof message.length) ||
        message.length > MESSAGE_ROOM || !read_checked(file, message.bytes, message.length))
        return false;
    const uint8_t *at = message.bytes + 2 + sizeof(double), *end = message.bytes + message.length;
    uint64_t step = 0;
    for (int shift = 0; shift < 63; shift += 7) {
        step |= (uint64_t)(*at & ~MORE) << shift;
        if (!(*at++ & MORE))
            break;
    }
    *event =
        (struct event){*at == SESSION_LOG ? EVENT_START : EVENT_VERSION, .step = (int64_t)step};
    if (*at != SUMMARY)
        return true;
    ptrdiff_t name_bytes = end - at - POINT_HEADINGS - POINT_NUMBER;
    if (name_bytes < 1 || name_bytes > NEAP_MAX_CURVE_NAME)
        return false;
    event->kind = EVENT_POINT;
    memcpy(event->name, at + POINT_HEADINGS, (size_t)name_bytes);
    memcpy(&event->value, end - sizeof event->value, sizeof event->value);
    return true;
}
