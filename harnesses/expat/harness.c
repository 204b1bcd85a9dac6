// Parses the input as XML: whole, and then in two pieces with namespaces. No external entity is opened.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "expat.h"

// Nested entities expand exponentially, and this release has no limit of its own.
enum { MAX_DOCUMENT_SIZE = 1 << 20, MAX_EVENTS = 10000, MAX_ALLOCATION = 4 << 20 };

static int events;
static volatile size_t sink; // makes the handlers read what they are given

static void *allocate(size_t size) { return size > MAX_ALLOCATION ? NULL : malloc(size); }
static void *resize(void *block, size_t size) { return size > MAX_ALLOCATION ? NULL : realloc(block, size); }

static void count_event(XML_Parser parser) {
  if (++events == MAX_EVENTS)
    XML_StopParser(parser, XML_FALSE);
}

static void on_name(void *parser, const XML_Char *name) {
  sink = name ? strlen(name) : 0;
  count_event(parser);
}

static void on_pair(void *parser, const XML_Char *name, const XML_Char *value) {
  on_name(parser, name);
  on_name(parser, value);
}

static void on_element(void *parser, const XML_Char *name, const XML_Char **attributes) {
  on_name(parser, name);
  while (*attributes)
    on_name(parser, *attributes++);
}

static void on_text(void *parser, const XML_Char *text, int length) {
  sink = length ? text[0] + text[length - 1] : 0;
  count_event(parser);
}

static void on_element_declaration(void *parser, const XML_Char *name, XML_Content *model) {
  on_name(parser, name);
  XML_FreeContentModel(parser, model);
}

static void on_attribute_declaration(void *parser, const XML_Char *element, const XML_Char *name,
                                     const XML_Char *type, const XML_Char *fallback, int required) {
  on_pair(parser, element, name);
  on_pair(parser, type, fallback);
}

static void parse(const char *document, int size, int split, const XML_Char *namespace_separator) {
  static const XML_Memory_Handling_Suite memory = {allocate, resize, free};
  XML_Parser parser = XML_ParserCreate_MM(NULL, &memory, namespace_separator);
  if (!parser)
    abort();
  events = 0;
  XML_SetHashSalt(parser, 1); // zero would ask for a random salt
  XML_UseParserAsHandlerArg(parser);
  XML_SetParamEntityParsing(parser, XML_PARAM_ENTITY_PARSING_ALWAYS);
  XML_SetElementHandler(parser, on_element, on_name);
  XML_SetCharacterDataHandler(parser, on_text);
  XML_SetDefaultHandlerExpand(parser, on_text);
  XML_SetCommentHandler(parser, on_name);
  XML_SetProcessingInstructionHandler(parser, on_pair);
  XML_SetNamespaceDeclHandler(parser, on_pair, on_name);
  XML_SetElementDeclHandler(parser, on_element_declaration);
  XML_SetAttlistDeclHandler(parser, on_attribute_declaration);

  if (XML_Parse(parser, document, split, XML_FALSE) != XML_STATUS_OK ||
      XML_Parse(parser, document + split, size - split, XML_TRUE) != XML_STATUS_OK)
    sink = XML_GetCurrentLineNumber(parser);
  XML_ParserFree(parser);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size == 0 || size > MAX_DOCUMENT_SIZE)
    return 0;
  parse((const char *)data, (int)size, 0, NULL);
  parse((const char *)data, (int)size, (int)size / 2, "|");
  return 0;
}
