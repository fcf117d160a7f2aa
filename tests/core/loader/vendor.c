/* Stands for a vendor's library, and for any shared library that is not a plugin. */
__attribute__((visibility("default"))) int vendor_version(void) { return 1; }
