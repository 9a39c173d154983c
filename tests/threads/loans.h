/* Memory that one context lends to others, on other threads. */
#ifndef NEAP_TESTS_THREADS_LOANS_H
#define NEAP_TESTS_THREADS_LOANS_H

#include <stdbool.h>

/* Whether the borrowers read what was lent, while the lender reused what came back and closed. */
bool loans_keep_their_values(void);

#endif
