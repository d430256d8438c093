from mmdata import DomainMesh, multimodal_instruct_dataset
from mmdata.evaluation.held_out import HeldOutRow
from mmdata.transforms import SamplePoints
from tests.samples import bytes_transform, strip


def test_sampled_domains_are_the_same_medium_if_their_parts_are():
    domains = [DomainMesh(strip(n), global_data={"mach": mach}) for n, mach in [(9, 0.3), (9, 0.8), (8, 0.3)]]
    rows = [{"input": "q", "output": "a", "mesh": domain} for domain in domains]
    dataset = multimodal_instruct_dataset(bytes_transform, source=rows, mesh_transform=SamplePoints(5))
    first, *others = (set(HeldOutRow(dataset, index).media[0].digests([])) for index in range(3))
    assert [bool(first & other) for other in others] == [True, False]
