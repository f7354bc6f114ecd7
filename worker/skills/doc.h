/* SKILL.md, read leniently: what can be understood loads, and the rest becomes warnings. */
#pragma once

#include "lib/util/js.h"

#define SKILL_DOC_MAX (4 * MIB)

struct skill_doc {
    char *name;        /* as written; NULL if there is none */
    char *description; /* NULL if the front matter has none */
    struct buf body;   /* UTF-8 with \n line ends */
};

#define AUTO_SKILL_DOC CLEANUP(skill_doc_free)

/* Never fails. Appends strings to `warnings`. */
void skill_doc_parse(struct skill_doc *doc, struct bytes file, json_object *warnings);

/* The body's first paragraph of prose, else its first heading, for the caller to free. */
char *skill_doc_summary(const struct skill_doc *doc);
void skill_doc_free(struct skill_doc *doc);
