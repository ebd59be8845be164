#pragma once

/*
 * Compares the table of mappings with the kernel's, for calls that have gone past our hooks. A
 * mapping that has become private and writable, or is no longer a file's, is marked USE_PRIVATE.
 * It is for the scanner, and takes the lock itself.
 */
void audit_mappings(void);
