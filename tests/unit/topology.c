/* Distances in a made-up sysfs, and NCCL's variables as people set them. */
#include <unistd.h>

#include "base/pci.h"
#include "unit/files.h"

static const struct {
    const char *id, *path, *numa_node;
} devices[] = {
    {"a", "pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0/0000:13:00.0", "0\n"},
    {"same switch", "pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:04.0/0000:14:00.0", "0\n"},
    {"next switch",
     "pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:08.0/0000:15:00.0/0000:16:00.0/0000:17:00.0",
     "0\n"},
    {"next port", "pci0000:10/0000:10:01.1/0000:21:00.0", "0\n"},
    {"on the root bus", "pci0000:10/0000:10:02.0", "0\n"},
    {"next bridge", "pci0000:30/0000:30:01.0/0000:31:00.0", "0\n"},
    {"other socket", "pci0000:80/0000:80:01.0/0000:81:00.0", "1\n"},
};

static void sysfs_gives_the_distance(void **state) {
    static const enum distance wanted[] = {DISTANCE_LOC, DISTANCE_PIX, DISTANCE_PXB, DISTANCE_PHB,
                                           DISTANCE_PHB, DISTANCE_PHB, DISTANCE_SYS};
    char root[] = "/tmp/tutti-sysfs-XXXXXX", path[PATH_SIZE];
    assert_non_null(mkdtemp(root));
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        snprintf(path, sizeof path, "%s/numa_node", devices[i].path);
        write_file(root, path, devices[i].numa_node);
        snprintf(path, sizeof path, "%s/%s", root, devices[i].id);
        assert_int_equal(symlink(devices[i].path, path), 0);
    }
    for (size_t i = 1; i < COUNT_OF(devices); i++) {
        assert_int_equal(pci_distance(root, "a", devices[i].id), wanted[i]);
        assert_int_equal(pci_distance(root, devices[i].id, "a"), wanted[i]);
    }
    assert_int_equal(pci_distance(root, "a", "absent"), DISTANCE_SYS);
    remove_tree(root);
}

static void levels_have_names_and_old_numbers(void **state) {
    static const struct {
        const char *typed;
        int level;
    } cases[] = {{"NVL", DISTANCE_NVL},
                 {" pxb ", DISTANCE_PXB},
                 {"NVB", DISTANCE_NVL},
                 {"0", DISTANCE_LOC},
                 {"1", DISTANCE_PIX},
                 {"3", DISTANCE_PHB},
                 {"5", DISTANCE_SYS},
                 {"99", DISTANCE_SYS},
                 {"", -1},
                 {"-1", -1},
                 {"fast", -1}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        enum distance level;
        setenv("NCCL_P2P_LEVEL", cases[i].typed, 1);
        assert_int_equal(nccl_p2p_level(&level) ? (int)level : -1, cases[i].level);
    }
    unsetenv("NCCL_P2P_LEVEL");
}

static void the_environment_overrides_the_file(void **state) {
    char root[] = "/tmp/tutti-nccl-conf-XXXXXX", path[PATH_SIZE];
    assert_non_null(mkdtemp(root));
    write_file(
        root, "conf",
        "#NCCL_P2P_DISABLE=0\nNCCL_P2P_DISABLE_NOT=0\nNCCL_P2P_DISABLE=1\nNCCL_NVLS_ENABLE=0");
    snprintf(path, sizeof path, "%s/conf", root);
    setenv("NCCL_CONF_FILE", path, 1);
    setenv("NCCL_P2P_DISABLE", "0", 1);
    setenv("NCCL_NVLS_ENABLE", "2", 1);
    assert_false(nccl_p2p_is_disabled() || nccl_nvls_is_disabled());
    unsetenv("NCCL_P2P_DISABLE");
    unsetenv("NCCL_NVLS_ENABLE");
    assert_true(nccl_p2p_is_disabled() && nccl_nvls_is_disabled());
    unsetenv("NCCL_CONF_FILE");
    remove_tree(root);
}

int test_topology(void) {
    static const struct CMUnitTest tests[] = {cmocka_unit_test(sysfs_gives_the_distance),
                                              cmocka_unit_test(levels_have_names_and_old_numbers),
                                              cmocka_unit_test(the_environment_overrides_the_file)};
    return cmocka_run_group_tests_name("topology", tests, NULL, NULL);
}
