/* What exploring has found, for people and for programs. */
#pragma once

#include "cli/explore/search.h"

/* The object that --json writes, from which the other forms are made. docs/explore.md lists it. */
json_t *report_new(const struct search *search, double seconds);

/* "client on h2 crashed with SIGSEGV at client.c:88" */
char *finding_headline(const json_t *finding);
/* Appends the indented lines that go under that. All is made printable(). */
void finding_add_details(GString *out, const json_t *finding);
/* Appends an array of texts as a labelled part of those. */
void report_add_lines(GString *out, const char *label, const json_t *texts);

char *report_to_text(const json_t *report);
char *report_to_junit(const json_t *report);
