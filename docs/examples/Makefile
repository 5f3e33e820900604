# The programs of the manual's guides. They are ordinary builds, which know nothing of coretrace.
CFLAGS = -O2 -g -pthread

all: sessions transfer users libprices.so

libprices.so: prices.c
	$(CC) $(CFLAGS) -shared -fPIC $< -o $@

check: sessions
	./sessions
