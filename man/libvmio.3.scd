libvmio(3)

# NAME

libvmio - a page cache inside your program

# SYNOPSIS

```
#include <vmio.h>

cc program.c $(pkg-config --cflags --libs vmio)
```

# DESCRIPTION

libvmio caches the files that a C or C++ program opens through it. It reads and
writes them with direct I/O, so the kernel keeps no second copy.

@CAVEATS@

# INTERFACE

@CALLS@

# EXAMPLE

```
vmio_cache *cache;
vmio_file *file;
char block[4096];

if (vmio_create("memory=1G", &cache) ||
    vmio_open(cache, "data", O_RDONLY, 0, &file) ||
    vmio_pread(file, block, sizeof block, 0) < 0)
    fprintf(stderr, "%s\\n", vmio_last_error());
```

# SEE ALSO

*vmio*(1), *vmio*(5)
