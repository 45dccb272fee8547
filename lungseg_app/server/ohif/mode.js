// The lung mode: OHIF's segmentation mode with our tools, panel and hotkeys.
import { ACTIONS, TOOLS } from './actions.js';
import { positionOf } from './labelmap.js';
import { installPlayer, stopPlaying } from './player.js';
import { BRUSHES, session } from './session.js';

const GROUPS = ['default', 'mpr'];
const activate = (toolName) => ({
  commandName: 'setToolActiveToolbar',
  commandOptions: { toolName, toolGroupIds: GROUPS },
});

const CLICK_TOOLS = { AddClick: true, RemoveClick: false };

// The tools only hold the left button. Cornerstone would delay each click to see whether a second follows.
function addClickTools(toolGroupService) {
  for (const name of Object.keys(CLICK_TOOLS)) {
    class ClickTool extends cornerstoneTools.BaseTool {
      static toolName = name;

      constructor(properties = {}) {
        super(properties, { supportedInteractionTypes: ['Mouse'] });
      }
    }
    if (!cornerstoneTools.state.tools[name]) cornerstoneTools.addTool(ClickTool);
    GROUPS.forEach((group) => toolGroupService.addToolsToToolGroup(group, { passive: [{ toolName: name }] }));
  }
}

// Cornerstone would give ultrasound in centimetres, and scale a ruler twice if it has both a spacing and a region.
function addRulers(toolGroupService) {
  const getTextLines = ({ handles: { points } }) => {
    const length = Math.hypot(...points[0].map((value, axis) => value - points[1][axis]));
    return [`${length.toFixed(1)} ${session.case?.unit ?? ''}`];
  };
  for (const group of GROUPS) {
    toolGroupService.addToolsToToolGroup(group, { enabled: [{ toolName: 'Length', configuration: { getTextLines } }] });
  }
  toolGroupService.setToolConfiguration('default', 'UltrasoundDirectionalTool', { getTextLines });
}

function watchMouse() {
  let timer;
  // OHIF's brush does not say when a stroke has ended, and paints a single dab some time after the button is up.
  const noteSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(() => session.painting || session.notePainting(), 60);
  };
  const down = (event) => {
    const element = event.button === 0 && session.labelmap && event.target.closest?.('[data-viewport-uid]');
    if (!element) return;
    const { viewport } = cornerstone.getEnabledElement(element);
    const tool = session.services.toolGroupService.getActiveToolForViewport(viewport.id);
    session.painting = BRUSHES.includes(tool);
    if (TOOLS.some(({ id }) => id === tool)) stopPlaying(session.services);
    if (!(tool in CLICK_TOOLS)) return;
    const { left, top } = element.getBoundingClientRect();
    const world = viewport.canvasToWorld([event.clientX - left, event.clientY - top]);
    session.click(session.labelmap.indexAt(viewport, world), CLICK_TOOLS[tool]);
  };
  const up = () => {
    if (session.painting) Object.assign(session, { painting: false, paintedAt: performance.now() });
    noteSoon();
  };
  window.addEventListener('mousedown', down, true);
  window.addEventListener('mouseup', up, true);
  return noteSoon;
}

// In place of OHIF's counter, which also gives the position in the stack: one number, the same as in the report.
function showSliceNumbers({ customizationService, cornerstoneViewportService }) {
  const contentF = ({ viewportId, imageSliceData }) => {
    const viewport = cornerstoneViewportService.getCornerstoneViewport(viewportId);
    // A stack knows its place before its image has loaded. MPR has an image only in the plane of the slices.
    const isStack = viewport?.type === cornerstone.Enums.ViewportType.STACK;
    const imageId = isStack ? viewport.getImageIds()[imageSliceData.imageIndex] : viewport?.getCurrentImageId?.();
    const instance = imageId && cornerstone.metaData.get('instance', imageId);
    if (instance?.Modality === 'CT') return `Slice ${instance.InstanceNumber}`;
    return instance?.NumberOfFrames > 1 ? `Frame ${positionOf(imageId) + 1} of ${instance.NumberOfFrames}` : null;
  };
  customizationService.addModeCustomizations([
    { id: 'cornerstoneOverlayBottomRight', items: [{ id: 'Slice', contentF }] },
  ]);
}

function hotkeys(stock) {
  const own = [
    ...TOOLS.map(({ id, label, key }) => ({ ...activate(id), label, keys: [key] })),
    ...Object.entries(ACTIONS).flatMap(([name, { label, key, also = [] }]) =>
      [key, ...also].map((keys) => ({
        commandName: `lungseg.${name}`,
        commandOptions: { keys },
        label,
        keys: keys.split('+'),
      })),
    ),
  ];
  const taken = new Set(own.map(({ keys }) => String(keys)));
  return [
    ...stock.filter(({ keys }) => !taken.has(String(keys))),
    ...own.map((each) => ({ ...each, isEditable: true })),
  ];
}

function addButtons(toolbarService) {
  const button = (id, { label, key, icon }, commands, evaluate) => ({
    id,
    uiType: 'ohif.radioGroup',
    props: { icon, label: `${label} (${key.toUpperCase()})`, commands, evaluate },
  });
  const buttons = [
    ...TOOLS.map((tool) => button(tool.id, tool, activate(tool.id), 'evaluate.cornerstoneTool')),
    ...['undo', 'redo'].map((name) => button(name, ACTIONS[name], `lungseg.${name}`, 'evaluate.action')),
  ];
  toolbarService.addButtons(buttons);
  toolbarService.clearButtonSection('primary');
  const viewing = ['WindowLevel', 'Pan', 'Zoom', 'Layout', 'Crosshairs', 'MoreTools'];
  toolbarService.createButtonSection('primary', [...buttons.map(({ id }) => id), ...viewing]);
}

// These are in place before OHIF's router is, so they get to ask before it leaves.
function guardEdits() {
  window.addEventListener('beforeunload', (event) => session.unsaved && event.preventDefault());
  // A page that comes back from the browser's cache has a closed session, and its case may have changed.
  window.addEventListener('pageshow', (event) => event.persisted && !session.unsaved && window.location.reload());
  const ask = (event) => {
    const stays = !session.mayLeave();
    if (stays) event.stopImmediatePropagation();
    return stays;
  };
  window.addEventListener(
    'click',
    (event) => event.target.closest?.('[data-cy=return-to-work-list]') && ask(event),
    true,
  );
  let returning = false;
  window.addEventListener('popstate', (event) => {
    if (returning) event.stopImmediatePropagation();
    returning = !returning && ask(event);
    if (returning) window.history.forward();
  });
}

async function modeFactory({ modeConfiguration, loadModules }) {
  const [stock] = await loadModules(['@ohif/mode-segmentation']);
  const base = stock.modeFactory({ modeConfiguration });
  const [route] = base.routes;
  let subscriptions;
  const noteSoon = watchMouse();
  guardEdits();

  return {
    ...base,
    id: 'lungseg',
    routeName: 'lung',
    displayName: 'Lung lesions',
    routes: [
      {
        ...route,
        layoutTemplate: (context) => {
          const { id, props } = route.layoutTemplate(context);
          return { id, props: { ...props, leftPanels: [], rightPanels: ['lungseg.panelModule.lesions'] } };
        },
      },
    ],
    hotkeys: { name: 'lungseg-hotkeys', hotkeys: hotkeys(base.hotkeys) },

    onModeEnter(context) {
      base.onModeEnter(context);
      const { services } = context.servicesManager;
      addClickTools(services.toolGroupService);
      addRulers(services.toolGroupService);
      installPlayer(services);
      addButtons(services.toolbarService);
      showSliceNumbers(services);
      let opened = false;
      const onImages = () => {
        if (opened) session.edit('', () => session.labelmap.showEverywhere());
        else session.open(services, services.displaySetService.getActiveDisplaySets()[0]);
        opened = true;
      };
      const { cornerstoneViewportService: viewports, segmentationService: masks } = services;
      subscriptions = [
        viewports.subscribe(viewports.EVENTS.VIEWPORT_DATA_CHANGED, onImages),
        masks.subscribe(masks.EVENTS.SEGMENTATION_DATA_MODIFIED, noteSoon),
      ];
    },

    onModeExit(context) {
      subscriptions.forEach(({ unsubscribe }) => unsubscribe());
      session.close();
      base.onModeExit(context);
    },
  };
}

export default { id: 'lungseg', modeFactory };
