#include "../notes.h"

int main(void) { return notes_scan_rhythm("|x.x.|o..|") != 3; }
