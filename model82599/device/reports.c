/* The rules that a driver has broken, in words. */
#include <stdarg.h>
#include <stdio.h>

#include "state.h"

void report(struct card *card, bool is_error, const char *rule, const char *format, ...) {
    for (size_t i = 0; i < card->report_count; i++)
        if (strcmp(card->reports[i].rule, rule) == 0)
            return;
    if (card->report_count == MOST_REPORTS) /* there are fewer rules than that */
        return;
    struct report *first = &card->reports[card->report_count++];
    *first = (struct report){.rule = rule, .is_error = is_error};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(first->text, sizeof first->text, format, arguments);
    va_end(arguments);
    if (card->around.reported)
        card->around.reported(card->around.context, first);
}

size_t card_reports(const struct card *card, const struct report **reports) {
    *reports = card->reports;
    return card->report_count;
}
