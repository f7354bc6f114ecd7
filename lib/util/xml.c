#include "lib/util/xml.h"

#include <expat.h>

#include "lib/util/text.h"

struct reader {
    xml_fn *fn;
    void *arg;
    struct buf text;
};

static void on_start(void *arg, const char *name, const char **attributes)
{
    (void)name;
    (void)attributes;
    buf_free(&((struct reader *)arg)->text);
}

static void on_text(void *arg, const char *text, int len)
{
    buf_add(&((struct reader *)arg)->text, text, (size_t)len);
}

static void on_end(void *arg, const char *name)
{
    struct reader *reader = arg;
    reader->fn(reader->arg, name, buf_text(&reader->text));
    buf_free(&reader->text);
}

bool xml_read(struct bytes document, xml_fn *fn, void *arg)
{
    struct reader reader = {fn, arg};
    XML_Parser parser = XML_ParserCreate(NULL);
    if (!parser)
        abort();
    /* S3 keeps a slow reply alive with white space, which may come before the declaration. */
    while (document.len && (unsigned char)*document.data <= ' ')
        document = bytes_after(document, 1);
    XML_SetUserData(parser, &reader);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    bool is_valid = document.len <= INT_MAX &&
                    XML_Parse(parser, document.data, (int)document.len, true) == XML_STATUS_OK;
    XML_ParserFree(parser);
    buf_free(&reader.text);
    return is_valid;
}

struct search {
    const char *name;
    char *text;
};

static void keep_first(void *arg, const char *name, const char *text)
{
    struct search *search = arg;
    if (!search->text && text_equal(name, search->name))
        search->text = mem_strdup(text);
}

char *xml_find(struct bytes document, const char *name)
{
    struct search search = {name};
    xml_read(document, keep_first, &search);
    return search.text;
}
