/* A log's page: HTML with charts in SVG, and no script. Its parts are written in this order. */
#ifndef NEAP_TRAIN_LOG_PAGE_H
#define NEAP_TRAIN_LOG_PAGE_H

#include "train/log/curves.h"

/* A page that is live reloads itself. */
void page_write_head(FILE *page, const char *title, bool is_live);
void page_write_charts(FILE *page, const struct curves *curves);
void page_write_tables(FILE *page, const neap_logger_options *options);

#endif
