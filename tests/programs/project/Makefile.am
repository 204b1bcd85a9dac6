lib_LTLIBRARIES = libconsumer.la
libconsumer_la_SOURCES = library.c
