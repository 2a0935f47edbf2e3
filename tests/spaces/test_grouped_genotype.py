from robustnas.spaces.catalogue import tidy_arch


def test_a_genotype_with_one_list_a_node_is_the_flat_one():
    edges = [("sep_conv_3x3", 0), ("skip_connect", 1), ("dil_conv_3x3", 2), ("max_pool_3x3", 0)]
    flat, grouped = (
        f"Genotype(normal={cell}, normal_concat=[2, 3], reduce={cell}, reduce_concat=[2, 3])"
        for cell in (edges, [edges[:2], edges[2:]])
    )
    assert tidy_arch(grouped) == flat
