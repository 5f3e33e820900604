/* Puts the library's variables in its file, and so out of anonymous memory, which a crash handler may overwrite. Only
   the pages that a fork wipes must stay anonymous. The variables that every process writes end up next to .data. */
SECTIONS { .bss.wiped : { *(.bss.wiped) } } INSERT AFTER .bss;
SECTIONS { .data.zeros : { *(.bss.mostly_unused) *(.bss .bss.*) *(COMMON) BYTE(0) } } INSERT BEFORE .data;
